package main

import (
	"github.com/spf13/pflag"

	"github.com/cellar/cellar/backend/auto"
)

func init() { backendOpeners["docker"] = auto.New }

// containerFlags are the shared flags of the back ends that run images.
type containerFlags struct{ image, dockerfile, runtime string }

func (c *containerFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&c.image, "image", "", "`REF` of an image with Python, to run sandboxes in containers"+dockerImageNote)
	flags.StringVar(&c.dockerfile, "dockerfile", "", "`DIR` with a Dockerfile to build and use as the image")
	flags.StringVar(&c.runtime, "runtime", "", "`NAME` of Docker's container runtime, such as runsc for gVisor")
}
