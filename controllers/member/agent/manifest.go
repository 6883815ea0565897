package agent

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/flotilla-sh/flotilla/controllers/member/access"
)

// Manifest returns what runs an agent inside its cluster, all of which an unjoin removes.
// flags are those of flotilla agent, apart from --join.
func Manifest(image string, joinKubeconfig []byte, flags []string) []runtime.Object {
	const mount, file = "/etc/flotilla", "join.kubeconfig"
	args := []string{"agent", "--join=" + mount + "/" + file}
	for _, flag := range flags {
		args = append(args, strings.ReplaceAll(flag, "$", "$$")) // The kubelet expands $(NAME).
	}
	labels := map[string]string{"app.kubernetes.io/name": access.AgentName}
	pod := corev1.PodSpec{
		ServiceAccountName: access.AccountName,
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), RunAsUser: new(int64(65532)), RunAsGroup: new(int64(65532)),
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		Containers: []corev1.Container{{
			Name: "agent", Image: image, Args: args,
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
				corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("96Mi"),
			}},
			SecurityContext: &corev1.SecurityContext{
				AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
				Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			},
			VolumeMounts: []corev1.VolumeMount{{Name: "join", MountPath: mount, ReadOnly: true}},
		}},
		Volumes: []corev1.Volume{{Name: "join", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: access.AgentJoinSecret}}}},
	}

	account, role, binding := access.NewAccount()
	return []runtime.Object{
		access.NewNamespace(), account, role, binding,
		&corev1.Secret{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
			ObjectMeta: metav1.ObjectMeta{Namespace: access.Namespace, Name: access.AgentJoinSecret},
			Data:       map[string][]byte{file: joinKubeconfig},
		},
		&appsv1.Deployment{
			TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"},
			ObjectMeta: metav1.ObjectMeta{Namespace: access.Namespace, Name: access.AgentName, Labels: labels},
			Spec: appsv1.DeploymentSpec{
				Replicas: new(int32(1)),
				Selector: &metav1.LabelSelector{MatchLabels: labels},
				Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod},
			},
		},
	}
}
