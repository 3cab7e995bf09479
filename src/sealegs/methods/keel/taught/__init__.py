"""What keel does with answers. It is a layer over the unlabelled rule, which answers do not change."""
