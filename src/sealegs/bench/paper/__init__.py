"""The experiments of SCP's supplement (Wang et al., ACM MM 2024), each by its name there."""
