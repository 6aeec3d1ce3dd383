package rest

import (
	"cmp"
	"context"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/tenancy"
)

// opened is a sandbox that may have been made just now.
type opened struct {
	api.Sandbox
	created bool
}

// spec turns a request's options into a spec, if they are within the operator's.
func (x *exchange) spec(options *api.SandboxOptions) (cellar.Spec, error) {
	limits := options.Limits
	if options.TTLSeconds != 0 && limits.TTLSeconds != 0 && options.TTLSeconds != limits.TTLSeconds {
		return cellar.Spec{}, api.Invalid.Errorf("ttl_seconds and limits.ttl_seconds differ: give one of them")
	}
	limits.TTLSeconds = cmp.Or(limits.TTLSeconds, options.TTLSeconds)
	spec := cellar.Spec{
		Snapshot: options.Snapshot, AutoPause: options.AutoPause, Secrets: api.LibrarySecrets(options.Secrets),
		Environment: options.Environment, Limits: limits.Library(), Env: options.Env, Metadata: options.Metadata,
		NoRecovery: options.NoRecovery, FreshInterpreter: options.FreshInterpreter, StrictMemory: options.StrictMemory,
	}
	for _, function := range options.Functions {
		spec.Functions = append(spec.Functions, tenancy.ClientFunction(function.Name, function.Description, function.Schema))
	}
	if asked := options.Network; asked != nil {
		var err error
		if spec.Network, err = x.network(*asked); err != nil {
			return spec, err
		}
	}
	return spec, cmp.Or(x.Tenant.CheckEnvironment(spec.Environment), x.Tenant.CheckLimits(spec.Limits))
}

func createSandbox(x *exchange, request api.CreateRequest) (opened, error) {
	spec, err := x.spec(&request.SandboxOptions)
	if err != nil {
		return opened{}, err
	}
	sandbox, created, err := x.Tenant.Manager.Open(x.Ctx, request.Key, spec)
	if err != nil {
		return opened{}, err
	}
	return opened{api.SandboxOf(sandbox.Info()), created}, nil
}

func listSandboxes(x *exchange, _ nothing) (api.SandboxList, error) {
	list := api.SandboxList{Sandboxes: []api.Sandbox{}}
	infos, err := x.Tenant.Manager.List(x.Ctx)
	key, all := x.Query("key"), !x.Request.URL.Query().Has("key")
	for _, info := range infos {
		if all || key != "" && key == info.Key {
			list.Sandboxes = append(list.Sandboxes, api.SandboxOf(info))
		}
	}
	return list, err
}

func getSandbox(_ *exchange, sandbox *cellar.Sandbox, _ nothing) (api.Sandbox, error) {
	return api.SandboxOf(sandbox.Info()), nil
}

func getRuntime(x *exchange, sandbox *cellar.Sandbox, _ nothing) (api.Runtime, error) {
	runtime, err := sandbox.Inspect(x.Ctx)
	return api.Runtime{Python: runtime.Python, Packages: runtime.Packages, Kernels: runtime.Kernels}, err
}

func getUsage(x *exchange, sandbox *cellar.Sandbox, _ nothing) (api.Usage, error) {
	usage, err := sandbox.Usage(x.Ctx)
	return api.Usage{MemoryBytes: usage.Memory, DiskBytes: usage.Disk, CPUSeconds: usage.CPUTime.Seconds()}, err
}

func renewSandbox(x *exchange, sandbox *cellar.Sandbox, request api.RenewRequest) (api.Sandbox, error) {
	ttl := api.Duration(request.TTLSeconds)
	if err := x.Tenant.CheckLimits(cellar.Limits{TTL: ttl}); err != nil {
		return api.Sandbox{}, err
	}
	err := sandbox.Renew(x.Ctx, ttl)
	return api.SandboxOf(sandbox.Info()), err
}

func resetSandbox(x *exchange, sandbox *cellar.Sandbox, _ nothing) (nothing, error) {
	// A reset that is given up half way loses the sandbox.
	return nothing{}, sandbox.Reset(context.WithoutCancel(x.Ctx))
}

func deleteSandbox(_ *exchange, sandbox *cellar.Sandbox, _ nothing) (nothing, error) {
	return nothing{}, sandbox.Close()
}

func listKernels(x *exchange, sandbox *cellar.Sandbox, _ nothing) (api.KernelList, error) {
	runtime, err := sandbox.Inspect(x.Ctx)
	return api.KernelList{Kernels: orEmpty(runtime.Kernels)}, err
}

// onKernel makes a handler that acts on the kernel in the path, or on the default one.
func onKernel(act func(*cellar.Kernel, context.Context) error) func(*exchange, *cellar.Sandbox, nothing) (nothing, error) {
	return func(x *exchange, sandbox *cellar.Sandbox, _ nothing) (nothing, error) {
		return nothing{}, act(sandbox.Kernel(x.Request.PathValue("kernel")), x.Ctx)
	}
}
