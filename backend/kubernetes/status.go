package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/text/clip"
	"github.com/cellar/cellar/internal/text/terminal"
)

// ending is why a sandbox ended other than by being closed.
type ending struct {
	Expired     bool   `json:"expired,omitempty"`
	OutOfMemory bool   `json:"out_of_memory,omitempty"`
	Message     string `json:"message"`
	Damaged     bool   `json:"damaged,omitempty"`
}

func (e *ending) Error() string { return e.Message }

func (e *ending) Unwrap() error {
	if e.Expired {
		return cellar.ErrExpired
	} else if e.Damaged {
		return errors.Join(cellar.ErrLost, cellar.ErrDamaged)
	}
	return cellar.ErrLost
}

func lost(format string, args ...any) *ending {
	return &ending{Message: "the sandbox's pod " + fmt.Sprintf(format, args...)}
}

func idleFor(l limits) *ending {
	return &ending{Expired: true, Message: fmt.Sprintf("the sandbox expired after %v without use", l.TTL)}
}

func outlived(l limits) *ending {
	return &ending{Expired: true, Message: fmt.Sprintf("the sandbox expired at its maximum life of %v", l.MaxLife)}
}

// getPod returns nil for a pod that does not exist.
func (c *cluster) getPod(ctx context.Context, name string) (*corev1.Pod, error) {
	state, err := c.pods.get(ctx, name)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return state, err
}

// endingOf returns nil while a pod may still serve its sandbox.
func endingOf(pod *corev1.Pod, l limits) *ending {
	if pod == nil {
		return lost("was evicted or deleted")
	}
	exit := containerState(pod).Terminated
	disruption := condition(pod, corev1.DisruptionTarget, corev1.ConditionTrue)
	stopping := pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed || exit != nil
	switch {
	case pod.Status.Reason == "DeadlineExceeded":
		return outlived(l)
	case pod.Status.Reason == "Evicted":
		return lost("was evicted (%s)", quote(pod.Status.Message))
	case disruption != nil && stopping:
		return lost("was evicted (%s)", quote(cmp.Or(disruption.Message, disruption.Reason)))
	case pod.Status.Phase == corev1.PodSucceeded || exit != nil && exit.ExitCode == 0:
		return idleFor(l)
	case pod.DeletionTimestamp != nil:
		return lost("was deleted")
	case exit != nil && exit.Reason == "OOMKilled":
		killed := lost("ran out of memory and was killed")
		killed.OutOfMemory = true
		return killed
	case exit != nil:
		return lost("ended with exit code %d", exit.ExitCode)
	case stopping:
		return lost("failed (%s: %s)", quote(pod.Status.Reason), quote(pod.Status.Message))
	}
	return nil
}

// startFailure returns why a new pod will never have a guest, or nil.
func startFailure(pod *corev1.Pod, bootstrap boot.Bootstrap) error {
	if pod != nil {
		state := containerState(pod)
		if exit := state.Terminated; exit != nil && exit.Message != "" && exit.Reason != "OOMKilled" {
			said := strings.TrimSpace(exit.Message)
			return bootstrap.Explain(said[strings.LastIndexByte(said, '\n')+1:])
		}
		if waiting := state.Waiting; waiting != nil {
			switch waiting.Reason {
			case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName":
				return fmt.Errorf("the cluster cannot pull the image %s (%s): check its name, and that the namespace's default service account has any pull secret it needs",
					quote(bootstrap.Environment.Image), quote(waiting.Message))
			case "CreateContainerError", "CreateContainerConfigError", "RunContainerError":
				return bootstrap.Explain(waiting.Message)
			}
		}
	}
	if ended := endingOf(pod, limits{TTL: unclaimedTTL}); ended != nil {
		return errors.New("no sandbox was made: " + ended.Message) // and so none was lost
	}
	return nil
}

// unscheduled returns why no node has taken the pod. One may yet, so this is no failure.
func unscheduled(pod *corev1.Pod) error {
	if found := condition(pod, corev1.PodScheduled, corev1.ConditionFalse); found != nil {
		return fmt.Errorf("%w: no node has room for it (%s): add nodes, or lower Limits.Memory, Limits.CPUs or kubernetes.Config.Reserve", cellar.ErrFull, quote(found.Message))
	}
	return nil
}

func containerState(pod *corev1.Pod) corev1.ContainerState {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == containerName {
			return status.State
		}
	}
	return corev1.ContainerState{}
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType, status corev1.ConditionStatus) *corev1.PodCondition {
	for _, found := range pod.Status.Conditions {
		if found.Type == kind && found.Status == status {
			return &found
		}
	}
	return nil
}

// isRefusal reports whether asking again is in vain.
func isRefusal(err error) bool { return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) }

// quote makes the cluster's words fit for an error message.
func quote(text string) string {
	text, _ = clip.Middle(strings.TrimRight(text, ". \n"), 600)
	return terminal.Line(text)
}
