"""The landlock back end's broker: it answers the system calls that seccomp hands over.

Where it is the boundary, it copies a call's arguments, acts itself, and returns
the result. It lets a call go on only if nothing could be gained by changing the
arguments meanwhile. docs/landlock.md has the design.
"""
