//go:build slim

package main

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func TestSlimSaysHowToGetWhatItLeavesOut(t *testing.T) {
	for _, args := range []string{
		"serve --listen :0", "mcp", "ask Why? --model openai:m",
		"run -c 1 --backend docker", "run -c 1 --backend vm", "vm get-kernel", "run -c 1 --backend kubernetes", "run -c 1 --backend kubernetes --kube-namespace n",
	} {
		complete(t, program(t, strings.Fields(args)...)).refuses("without `-tags slim`")
	}
	complete(t, program(t, "run", "--backend", "local", "-c", "6 * 7")).exits(0).prints("42\n")
}

func TestSlimHasNoLargeSDK(t *testing.T) {
	packages, err := exec.Command("go", "list", "-tags=slim", "-deps", ".").Output()
	noError(t, err)
	if found := regexp.MustCompile(`.*(k8s\.io|moby|go-containerregistry|hcsshim|anthropics|openai-go|genai|grpc|protobuf|opentelemetry|prometheus|modelcontextprotocol).*`).Find(packages); found != nil {
		t.Errorf("the slim build imports %s: give the file that needs it the constraint !slim", found)
	}
}
