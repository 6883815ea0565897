package embed

import "context"

type memberParts struct{}

func prepareMembers(*parts) error { return nil }

func setupMembers(context.Context, *parts) error { return nil }

func readyMembers(_ context.Context, p *parts) error { return p.writeAdminKubeconfig(nil) }

// memberPath is where the hub proxies a member's API.
func memberPath(name string) string { return "/clusters/" + name }
