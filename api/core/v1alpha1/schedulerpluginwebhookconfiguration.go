package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SchedulerPluginWebhookConfiguration makes an HTTP service a scheduler plugin of
// the same name, for SchedulingProfiles to enable.
//
// +genclient
// +genclient:nonNamespaced
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name=URL,type=string,JSONPath=`.spec.urlPrefix`
// +kubebuilder:printcolumn:name=Timeout,type=string,JSONPath=`.spec.httpTimeout`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type SchedulerPluginWebhookConfiguration struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Where the service is, and how to call it.
	Spec SchedulerPluginWebhookConfigurationSpec `json:"spec"`
}

// SchedulerPluginWebhookConfigurationList is a list of SchedulerPluginWebhookConfiguration objects.
//
// +kubebuilder:object:root=true
type SchedulerPluginWebhookConfigurationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []SchedulerPluginWebhookConfiguration `json:"items"`
}

// SchedulerPluginWebhookConfigurationSpec says how to call a plugin.
type SchedulerPluginWebhookConfigurationSpec struct {
	// Request formats that the service understands. Only v1alpha1 exists.
	// +kubebuilder:validation:MinItems=1
	PayloadVersions []string `json:"payloadVersions"`
	// The http or https URL to which the paths are joined.
	URLPrefix string `json:"urlPrefix"`
	// The path that rules members out.
	FilterPath string `json:"filterPath,omitempty"`
	// The path that scores members.
	ScorePath string `json:"scorePath,omitempty"`
	// The path that picks members.
	SelectPath string `json:"selectPath,omitempty"`
	// Certificates for https.
	TLSConfig *WebhookTLSConfig `json:"tlsConfig,omitempty"`
	// The longest that one call may take.
	// +kubebuilder:default="5s"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 30s or 5m"
	HTTPTimeout metav1.Duration `json:"httpTimeout,omitzero"`
}

// WebhookTLSConfig holds certificates for calling a plugin.
type WebhookTLSConfig struct {
	// Skips verification of the service's certificate. Not allowed with caData.
	Insecure bool `json:"insecure,omitempty"`
	// The name expected in the service's certificate. Unset means the URL's host.
	ServerName string `json:"serverName,omitempty"`
	// The hub's client certificate, as PEM.
	CertData []byte `json:"certData,omitempty"`
	// That certificate's key, as PEM.
	KeyData []byte `json:"keyData,omitempty"`
	// The authorities to trust, as PEM. Unset means the system's.
	CAData []byte `json:"caData,omitempty"`
}
