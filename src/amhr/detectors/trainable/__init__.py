"""The eight detectors of the paper's Table 1, which `amhr train` builds."""
