"""The contenders of speed.py. Each runs in its own process, which imports only what it needs.

It answers each line of JSON that lists files with the seconds that it took to label them.
"""

import json
import resource
import sys
import tempfile
import time

SIGLIP2 = ("ViT-B-16-SigLIP2", "webli")
# A join is compared with plain open_clip on the default model alone.
BACKBONES = {
    "SigLIP2": SIGLIP2,
    "best": SIGLIP2,
    "ViT-B/16": ("ViT-B-16-quickgelu", "openai"),
    "RN50": ("RN50-quickgelu", "openai"),
}
# A padded prompt's graph takes 26 MB.
CLASSES_AT_A_TIME = 100


def siglips_tokens(texts):
    """open_clip would need transformers for this, and take longer to start."""
    import torch
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download("timm/ViT-B-16-SigLIP2", "tokenizer.json"))
    tokenizer.enable_padding(length=64)
    return torch.tensor([each.ids for each in tokenizer.encode_batch([text.lower() for text in texts])])


class Plain:
    """The zero-shot loop of open_clip's README, with one prompt a class."""

    precision = "fp32"

    def __init__(self, backbone, classes, device):
        import open_clip
        import torch

        self.device = device
        self.network, _, self.transform = open_clip.create_model_and_transforms(
            *BACKBONES[backbone], device=device
        )
        self.network.eval().requires_grad_(False)
        architecture = BACKBONES[backbone][0]
        tokenizer = siglips_tokens if "SigLIP2" in architecture else open_clip.get_tokenizer(architecture)
        self.tokens = tokenizer([f"a photo of a {name}." for name in classes]).to(device)
        self.classes = torch.cat([self.text(part) for part in self.tokens.split(CLASSES_AT_A_TIME)])

    def text(self, tokens):
        return self.network.encode_text(tokens, normalize=True)

    def pixels(self, files):
        import torch
        from PIL import Image

        return torch.stack([self.transform(Image.open(file)) for file in files]).to(self.device)

    def label(self, files, batch):
        import torch

        labels = []
        with torch.inference_mode():
            for start in range(0, len(files), batch):
                images = self.network.encode_image(self.pixels(files[start : start + batch]), normalize=True)
                labels += (images @ self.classes.T).argmax(dim=1).tolist()
        return labels


class Released(Plain):
    """The passes that SCP's released code makes for a batch. Its teacher's one-off cost is left out."""

    def __init__(self, backbone, classes, device):
        import torch

        super().__init__(backbone, classes, device)
        self.teacher = self.classes
        self.context = self.network.token_embedding(self.tokens[0, 1:5]).requires_grad_()
        self.optimiser = torch.optim.SGD([self.context], 1e-5, momentum=0.9, weight_decay=1e-4)
        self.network.token_embedding.register_forward_hook(
            lambda _, __, x: torch.cat([x[:, :1], self.context.expand(len(x), -1, -1), x[:, 5:]], dim=1)
        )

    def label(self, files, batch):
        import torch
        from torch.nn.functional import cross_entropy, kl_div

        pixels, parts = self.pixels(files), self.tokens.split(CLASSES_AT_A_TIME)

        def logits(classes):
            images = [self.network.encode_image(part, normalize=True) for part in pixels.split(batch)]
            return 100 * torch.cat(images) @ classes.T

        # The loss is taken at the last pass's embeddings, so that chunking adds no third text pass.
        classes = self.classes.detach().requires_grad_()
        student, teacher = logits(classes).log_softmax(dim=1), logits(self.teacher).softmax(dim=1)
        sure = student[-(student.exp() * student).sum(dim=1) < 1]
        loss = 1000 * kl_div(student, teacher, reduction="sum") / student.numel()
        (loss + 10 * cross_entropy(sure, sure.argmax(dim=1), reduction="sum") / max(len(sure), 1)).backward()
        for tokens, gradient in zip(parts, classes.grad.split(CLASSES_AT_A_TIME), strict=True):
            self.text(tokens).backward(gradient)
        self.optimiser.step()
        self.optimiser.zero_grad()
        with torch.no_grad():
            self.classes = torch.cat([self.text(tokens) for tokens in parts])
            logits(self.teacher)
            return logits(self.classes).argmax(dim=1).tolist()


class Default:
    """As `sealegs classify` runs it, with a cache that holds none of the images."""

    def __init__(self, backbone, classes, device, **method):
        from sealegs import Classifier

        self.classifier = Classifier(classes, model=backbone, device=device, **method)
        self.precision = self.classifier.model.precision

    def label(self, files, _):
        from sealegs import Cache
        from sealegs.inputs.source import Images

        with tempfile.TemporaryDirectory() as folder:
            images = Images(files)
            images.cache = Cache(folder)
            return self.run(images).likeliest.tolist()

    def run(self, images):
        self.classifier.reset()
        return self.classifier.fit_predict(images)


class OurSCP(Default):
    def __init__(self, backbone, classes, device):
        super().__init__(backbone, classes, device, method="scp")

    def run(self, images):
        return self.classifier.step(images)


CONTENDERS = {"plain": Plain, "released": Released, "scp": OurSCP, "default": Default}


def serve(name, backbone, classes, device):
    contender = CONTENDERS[name](backbone, classes, device)
    for line in sys.stdin:
        files, batch = json.loads(line)
        started = time.perf_counter()
        labels = contender.label(files, batch)
        seconds, finished = time.perf_counter() - started, time.time()
        assert len(labels) == len(files)
        assert min(labels) >= 0
        print(json.dumps([seconds, finished, peak_gigabytes(device), contender.precision]), flush=True)


def peak_gigabytes(device):
    """It imports nothing of sealegs, whose time would count against plain open_clip."""
    import torch

    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return (torch.cuda.max_memory_reserved() if "cuda" in device else resident) / 1e9


if __name__ == "__main__":
    serve(*json.loads(sys.stdin.readline()))
