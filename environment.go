package cellar

// Environment is a Python for sandboxes to run: an interpreter or image, with
// packages, preloaded modules and start-up variables. An operator gives a back
// end one or more, and a [Spec] picks among them by name.
type Environment struct {
	// Image names a container image, for the back ends that run containers.
	Image string
	// Dockerfile is a folder with a Dockerfile, or the file itself, to build instead.
	Dockerfile string
	// Python is the path or name of a CPython 3.10 or later, in the image if
	// there is one: python3 by default.
	Python string
	// Packages holds requirement specifiers such as "pandas>=2", which are
	// installed once, from wheels, and cached.
	Packages []string
	// Preload names the modules to import before a sandbox is asked for. Nil
	// means whichever of numpy, pandas and matplotlib are installed, and an
	// empty list means none.
	Preload []string
	// Env holds variables that are set before anything is imported, such as
	// OMP_NUM_THREADS. Every sandbox of the environment can read them.
	Env map[string]string
}
