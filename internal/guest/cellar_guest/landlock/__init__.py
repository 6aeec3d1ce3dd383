"""The processes that build the landlock back end's sandboxes, from plans that the host computes."""
