"""The learnable prompt: `[context] <class>.`, whose context vectors all classes share."""

import torch
from torch import Tensor

from sealegs.errors import SealegsError
from sealegs.methods.parts.templates import PHOTO_TEMPLATE, Wordings, fill, owners, unit_class_means
from sealegs.model.clip import Model
from sealegs.model.devices import known_false

PHOTO_LENGTH = 4
"""The tokens of "a photo of a"."""

_RANDOM_START_STD = 0.02
_CLIPS_TOKEN_RMS = 0.011


class LearnablePrompt:
    """Holds the context, and the class embeddings that it gives.

    The forward pass that labels one batch is the one that the next batch trains on, so it is kept with
    its graph. It is only a cache: dropping it changes no result.

    Args:
        model, classes, seed: As the method was given them.
        length: The number of learned tokens. Up to 4 start as "a photo of a", and more start at random.

    Raises:
        SealegsError: The model's text tower cannot learn a prompt, or the prompt leaves no room for a name.

    Example:
        >>> prompt = LearnablePrompt(model, classes, 4, seed)
        >>> loss = model.logits(batch.embeddings, prompt.class_embeddings()).logsumexp(dim=1).mean()
        >>> prompt.context = prompt.context - 1e-4 * prompt.gradient(loss)
    """

    def __init__(self, model: Model, classes: Wordings, length: int, seed: int) -> None:
        opening = model.text.word_tokens(PHOTO_TEMPLATE.partition(" {}")[0])
        vectors = model.text.token_vectors(opening)
        # The methods' rates were set for CLIP. SigLIP2's token vectors are 40 times as long, and would not
        # move. So the context of such a tower is held in units that give it the size of CLIP's.
        self._unit = 1 if model.text.packed else float(vectors.square().mean().sqrt()) / _CLIPS_TOKEN_RMS
        template, start = PHOTO_TEMPLATE, vectors[:length] / self._unit
        if length > len(opening):
            # The context takes the place of these words, which only hold its positions.
            template = "a " * length + "{}."
            if len(model.text.word_tokens(template)) + 2 > model.text.context_length:
                raise SealegsError(
                    f"prompt_length {length} leaves no room for a class name in {model.name!r}"
                )
            generator = torch.Generator().manual_seed(seed)
            start = _RANDOM_START_STD * torch.randn(length, start.shape[1], generator=generator)
        prompts = fill(template, classes)
        self._encode = model.text.with_context(prompts, model.text.tokenize(prompts[0]).index(opening[0]))
        self._owner = owners(classes, model.device)
        self._class_count = len(classes)
        self.context = start.to(model.device)

    @property
    def context(self) -> Tensor:
        return self._context.detach()

    @context.setter
    def context(self, vectors: Tensor) -> None:
        self._context = vectors.detach().requires_grad_()
        self._embeddings: Tensor | None = None

    @property
    def parameter(self) -> Tensor:
        """The context as gradients see it, for a loss on the vectors themselves."""
        return self._context

    def class_embeddings(self) -> Tensor:
        """K x d unit embeddings. They carry a graph to the context unless gradients are off."""
        if self._embeddings is None or (torch.is_grad_enabled() and not self._embeddings.requires_grad):
            embeddings = self._encode(self._unit * self._context)
            self._embeddings = unit_class_means(embeddings, self._owner, self._class_count)
        return self._embeddings

    def move_to(self, context: Tensor) -> None:
        """Take the context that an update gave, and run the forward pass that the next batch needs."""
        if not known_false((context != self._context).any()):
            self.context = context
        # A finite context can still be large enough to overflow the text tower.
        if not self.class_embeddings().isfinite().all():
            raise FloatingPointError

    def drop_graph(self) -> None:
        """Free the memory that is kept for the next step, which then costs one more forward pass."""
        if self._embeddings is not None:
            self._embeddings = self._embeddings.detach()

    def gradient(self, loss: Tensor) -> Tensor:
        """The gradient at the context of a loss built on `class_embeddings`. It uses up their graph.

        Let go of the loss before the next pass. Its small nodes lie all through the freed memory, and
        while they live the heap grows with every step.
        """
        self._embeddings = None
        return torch.autograd.grad(loss, self._context)[0]
