"""The modules that the pickles of release 0.1.0 name. Those that still exist are left alone."""

FORMER_MODULES = (
    "_decode",
    "_deform_conv",
    "_detector",
    "_layouts",
    "_nms",
    "_roi_align",
    "_space_to_depth",
)
