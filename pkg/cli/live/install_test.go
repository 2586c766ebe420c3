package live

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestArguments(t *testing.T) {
	c := corev1.Container{Command: []string{"env", "ovnlb-controller", "--a=$(A)"}, Args: []string{"--b", "$$(A)", "--c=$(UNSET)"}}
	want := []string{"--a=1", "--b", "$(A)", "--c=$(UNSET)"}
	if got := arguments(&c, map[string]string{"A": "1"}); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestVolumeAt(t *testing.T) {
	pod := corev1.PodSpec{Volumes: []corev1.Volume{{Name: "dir"}, {Name: "file"}}}
	c := corev1.Container{VolumeMounts: []corev1.VolumeMount{{Name: "file", MountPath: "/etc/a/one", SubPath: "key"}, {Name: "dir", MountPath: "/etc/a/"}}}
	for file, want := range map[string]string{"/etc/a/two": "dir two", "/etc/a/one": "file key", "/etc/ab/one": " "} {
		if volume, inside := volumeAt(&pod, &c, file); volume.Name+" "+inside != want {
			t.Errorf("%s: got %q in %q, want %q", file, inside, volume.Name, want)
		}
	}
}
