"""Research: runs methods on labelled sets, and redraws the paper. Only its own command imports it."""
