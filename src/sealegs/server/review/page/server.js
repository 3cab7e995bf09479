// Talks to the server, and keeps its latest status.

const BUSY_MILLISECONDS = 120;
const IDLE_MILLISECONDS = 1000;

const given = new URLSearchParams(location.hash.slice(1)).get("token");
if (given) {
  sessionStorage.token = given;
  history.replaceState(null, "", "/");
}

export class Unreachable extends Error {}
export const server = { status: null, lost: null, listeners: [] };
let timer, latestText, asked = 0;

async function request(path, options) {
  const headers = sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {};
  const reply = await fetch(path, { ...options, headers }).catch(() => {
    throw new Unreachable("sealegs is not running. Start the same command again; your answers are saved");
  });
  if (reply.status === 401) throw new Error("open the address that sealegs printed, which holds the token");
  if (!reply.ok) throw new Error((await reply.json().catch(() => ({}))).detail ?? reply.statusText);
  return reply;
}

export const post = (name, keywords = {}) =>
  request(`/${server.status.start}/${name}`, { method: "POST", body: JSON.stringify(keywords) });
export const call = async (name, keywords) => (await post(name, keywords)).json();
export const fetchPicture = async (name) => (await request(`/${server.status.start}/pictures/${name}`)).blob();
export const labels = () => [...new Set(server.status.classes.filter((c) => !c.background).map((c) => c.label))];

export async function poll() {
  clearTimeout(timer);
  const turn = ++asked;
  const found = await request("/status").then((reply) => reply.text()).catch((error) => error);
  if (turn !== asked) return;
  const text = found.message ?? found;
  if (text !== latestText) {
    latestText = text;
    server.lost = found.message ?? null;
    if (!server.lost) {
      const status = JSON.parse(text);
      if (server.status && server.status.start !== status.start) return location.reload();
      server.status = status;
    }
    for (const listener of server.listeners) listener();
  }
  const isBusy = !server.lost && (server.status.learning || server.status.choosing);
  timer = setTimeout(poll, isBusy ? BUSY_MILLISECONDS : IDLE_MILLISECONDS);
}
