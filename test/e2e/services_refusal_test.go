package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

var refuseNetworkingStatus = denialPolicy("frozen", `apiGroups: [networking.karmada.io], apiVersions: ["*"], operations: [UPDATE], resources: ["*/status"]`,
	"false", "statuses are frozen")

func TestARefusedStatusShowsOnAMultiClusterServiceAndAnIngress(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{})
	a := newApp(t, f)
	a.apply(servicesExposure(""))
	mcs := awaitObject(a.spot, "web", exposureSays("ServiceApplied=False", "no Service"))
	f.Apply(t, "", refuseNetworkingStatus)
	fleet.Eventually(t, func(c *assert.CollectT) {
		err := f.Client.Status().Patch(t.Context(), mcs, client.RawPatch(types.MergePatchType, []byte("{}")), client.DryRunAll)
		assert.ErrorContains(c, err, "statuses are frozen")
	})

	a.apply(servicesExposure("ports: [{port: 80}]"))
	f.Apply(t, a.namespace, gatewayIngress("site", "defaultBackend: {service: {name: web, port: {number: 80}}}"))
	a.awaitWarning("web", "UpdateFailed", "statuses are frozen")
	a.awaitWarning("site", "UpdateFailed", "statuses are frozen")

	deleteObject[admissionv1.ValidatingAdmissionPolicyBinding](a.clusterWide(), "frozen")
	awaitObject(a.spot, "web", exposureSays("ServiceApplied=False", "no Service"))
	gatewayAwait(t, f, a.namespace, "site", "GatewayOff")
	a.awaitWarning("site")
}
