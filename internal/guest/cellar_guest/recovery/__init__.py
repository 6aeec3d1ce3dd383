"""The sleeping copy of a kernel that takes over when the kernel dies."""
