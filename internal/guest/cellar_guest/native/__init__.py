"""The processes that build the native back end's sandboxes, from plans that the host computes."""
