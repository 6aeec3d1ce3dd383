package kubernetes

import (
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/spares"
)

const (
	labelManager = "app.kubernetes.io/managed-by"
	labelID      = "cellar/sandbox" // a pod has it once it has a lease
	labelTenant  = "cellar/tenant"  // a hash, as a name may be any text
	labelEnded   = "cellar/ended"   // in Unix seconds
	// ours selects the objects that the back end may touch.
	ours = labelManager + "=cellar"

	containerName = "sandbox"
	// unclaimedTTL ends a pod whose maker has died before giving it to a sandbox.
	unclaimedTTL = 5 * time.Minute
	// guestMemory is for the supervisor, preloaded modules, relays and a standby's own pages.
	guestMemory = 384 << 20
	// guestDisk is for the guest's source and the empty package layer.
	guestDisk = 2 << 20
	// Each pod takes a user id at random from here, as the kernel counts processes by user across a node.
	firstUser, users = 1 << 20, 1 << 30
)

func (b *backend) bootstrap(s spares.Shape) boot.Bootstrap {
	return boot.Bootstrap{
		Environment: b.environments[s.Environment], CPUs: s.CPUs, Processes: s.Processes, Fresh: s.Fresh,
		Detached: true, TTL: unclaimedTTL,
	}
}

// manifest describes a pod that the restricted Pod Security profile admits.
func (b *backend) manifest(name string, s spares.Shape) *corev1.Pod {
	bootstrap := b.bootstrap(s)
	user := firstUser + rand.Int64N(users)
	disk := s.Disk + guestDisk
	memory := s.Memory + disk + guestMemory // files in the volume are memory too
	resources := func(share float64) corev1.ResourceList {
		return corev1.ResourceList{
			corev1.ResourceMemory: *resource.NewQuantity(int64(math.Ceil(float64(memory)*share/(1<<20)))<<20, resource.BinarySI),
			corev1.ResourceCPU:    *resource.NewMilliQuantity(int64(math.Ceil(s.CPUs*share*1000)), resource.DecimalSI),
		}
	}
	// One volume backs every writable place, so that they share one limit.
	var mounts []corev1.VolumeMount
	for i, path := range []string{boot.WorkspacePath, "/tmp", boot.HomePath, boot.OwnPath, "/dev/shm"} {
		mounts = append(mounts, corev1.VolumeMount{Name: "scratch", MountPath: path, SubPath: fmt.Sprint(i)})
	}
	mounts = append(mounts, corev1.VolumeMount{Name: "scratch", MountPath: boot.DataPath, SubPath: mounts[0].SubPath})
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: map[string]string{labelManager: "cellar"},
			Annotations: map[string]string{"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
		},
		Spec: corev1.PodSpec{
			Hostname:                      "sandbox",
			RestartPolicy:                 corev1.RestartPolicyNever,
			TerminationGracePeriodSeconds: new(int64(1)),
			AutomountServiceAccountToken:  new(false),
			EnableServiceLinks:            new(false),
			// Names then fail at once, where a policy that drops packets would make each wait.
			DNSPolicy: corev1.DNSNone,
			DNSConfig: &corev1.PodDNSConfig{Nameservers: []string{"127.0.0.1"}},
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot: new(true), RunAsUser: &user, RunAsGroup: &user,
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Volumes: []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{
				Medium: corev1.StorageMediumMemory, SizeLimit: resource.NewQuantity(disk, resource.BinarySI),
			}}}},
			Containers: []corev1.Container{{
				Name: containerName, Image: bootstrap.Environment.Image, Command: bootstrap.Command(), WorkingDir: "/",
				VolumeMounts: mounts,
				Resources:    corev1.ResourceRequirements{Limits: resources(1), Requests: resources(b.config.Reserve)},
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
					Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				},
				// This is a file on the node's disk that anyone may fill, so it goes where images let only root in.
				TerminationMessagePath:   "/root/termination-log",
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			}},
		},
	}
	if b.config.RuntimeClass != "" {
		pod.Spec.RuntimeClassName = &b.config.RuntimeClass
	}
	return pod
}
