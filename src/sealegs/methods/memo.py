from pydantic import Field

from sealegs.methods.tpt import TPT, TPTOptions


class MEMOOptions(TPTOptions):
    keep: float = Field(1.0, gt=0, le=1)
    """The share of the views, those of lowest entropy, that the loss is taken over."""


class MEMO(TPT):
    """Tunes the prompt for each image alone, so that all its views agree, and then forgets.

    Zhang, Levine and Finn, "MEMO: Test Time Robustness via Adaptation and Augmentation", NeurIPS 2022.

    Cost: 64 image passes, two text passes forward and one backward, an image.

    The original tunes every weight by SGD. On a prompt it is TPT with every view kept, and it takes
    TPT's views, optimiser and learning rate.
    """

    options_type = MEMOOptions


METHOD = MEMO
