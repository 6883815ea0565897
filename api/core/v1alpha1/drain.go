package v1alpha1

// DrainTaint is the key of the NoExecute taint that "flotilla drain" sets.
// Besides moving work away, it takes the member out of the gateway's rotation.
const DrainTaint = "flotilla.sh/drain"
