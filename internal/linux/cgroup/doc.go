// Package cgroup limits the memory, processes and CPU of sandboxes with Linux control groups, v2
// or v1, as root or in a cgroup that was delegated to the user.
//
// Everything is made below the process's own cgroup, so limits put on Cellar bind its sandboxes:
//
//	own cgroup, or the directory that CELLAR_CGROUP names
//	├── cellar.host               v2 only: this process, since a parent may hold no processes
//	└── cellar-0123456789abcdef   a Tree, locked with flock for as long as its process lives
//	    └── tenant-1              for as long as a tenant has Groups
//	        ├── 2                 a Group
//	        └── 3
//
// v1 has this layout once for each controller's hierarchy.
package cgroup
