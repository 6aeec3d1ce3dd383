package rest

import (
	"net/http"
	"sync"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

// routes is the whole API.
func routes(limits cellar.Limits, metrics http.Handler) []*route {
	const (
		sandbox = "/v1/sandboxes/{id}"
		kernel  = sandbox + "/kernels/{kernel}"
		command = sandbox + "/commands/{pid}"
		file    = sandbox + "/files/{path...}"
	)
	key := parameter{name: "key", kind: "string", description: "A sandbox's key, or its id if it had none.", required: true}

	health := jsonRoute("GET "+HealthPath, "getHealth", "Say whether the server takes work", getHealth)
	plainHealth := jsonRoute("GET "+PlainHealthPath, "getPlainHealth", "The same as /healthz, which Cloud Run reserves", getHealth)
	health.Public, plainHealth.Public = true, true
	create := jsonRoute("POST /v1/sandboxes", "createSandbox", "Make a sandbox, or get the key's", createSandbox)
	create.creates = true

	start := newRoute[api.StartRequest, api.Command]("POST "+sandbox+"/commands", "startCommand", "Start a command in the background", func(x *exchange) error {
		return startCommand(x, web.CodeBody(limits))
	})
	wait := codeRoute("POST "+command+"/wait", "waitForCommand", "Wait for a background command, or follow its output", web.SmallBody, waitForCommand)
	wait.Endless = true
	dial := newRoute[nothing, rawBytes]("GET "+sandbox+"/ports/{port}", "dialPort", "Open a WebSocket to a TCP port", dialPort)
	dial.Endless, dial.status = true, http.StatusSwitchingProtocols

	var routes []*route
	document := sync.OnceValues(func() (anyJSON, error) { return openAPI(routes) })
	routes = []*route{
		health,
		plainHealth,
		jsonRoute("GET /v1/info", "getInfo", "Describe the back end and the tenant's limits", getInfo),
		jsonRoute("GET /v1/usage", "getAccount", "Add up what the tenant has used, beside its share", getAccount),

		create,
		jsonRoute("GET /v1/sandboxes", "listSandboxes", "List the tenant's sandboxes", listSandboxes).
			with(parameter{name: "key", kind: "string", description: "Only the sandbox with this key."}),
		sandboxRoute("GET "+sandbox, "getSandbox", "Describe a sandbox", getSandbox),
		sandboxRoute("GET "+sandbox+"/runtime", "getRuntime", "Describe what is in a sandbox now", getRuntime),
		sandboxRoute("GET "+sandbox+"/usage", "getUsage", "Measure a sandbox's memory, disk and CPU time", getUsage),
		sandboxRoute("POST "+sandbox+"/renew", "renewSandbox", "Restart the idle TTL", renewSandbox),
		sandboxRoute("PUT "+sandbox+"/network", "setNetwork", "Replace what a sandbox may reach, within the operator's network", setNetwork),
		sandboxRoute("PUT "+sandbox+"/secrets", "setSecrets", "Replace a sandbox's own secrets", setSecrets),
		sandboxRoute("POST "+sandbox+"/reset", "resetSandbox", "Drop variables, processes and files, but not a lasting workspace or mounts", resetSandbox),
		sandboxRoute("DELETE "+sandbox, "deleteSandbox", "Destroy a sandbox", deleteSandbox).duringShutdown(),

		sandboxRoute("POST "+sandbox+"/pause", "pauseSandbox", "Save a sandbox and free its memory until its next use", pauseSandbox),
		sandboxRoute("POST "+sandbox+"/snapshots", "createSnapshot", "Save variables, files and packages", createSnapshot).made(),
		sandboxRoute("POST "+sandbox+"/fork", "forkSandbox", "Make copies of a sandbox", forkSandbox).made(),
		sandboxRoute("POST "+sandbox+"/rollback", "rollbackSandbox", "Go back to a snapshot's variables and files", rollBackSandbox),
		jsonRoute("GET /v1/snapshots", "listSnapshots", "List the tenant's snapshots", listSnapshots),
		jsonRoute("DELETE /v1/snapshots/{snapshot}", "deleteSnapshot", "Delete a snapshot", deleteSnapshot),
		jsonRoute("DELETE /v1/stored", "eraseKey", "Delete a key's sandbox, snapshots, lasting workspace and artifacts", eraseKey).with(key),

		codeRoute("POST "+sandbox+"/run", "run", "Run a cell", web.CodeBody(limits), runCell),
		codeRoute("POST "+sandbox+"/shell", "shell", "Run a shell command", web.CodeBody(limits), runCommand),
		codeRoute("POST /v1/run", "runOnce", "Run a cell in a throw-away sandbox", LargestBody(limits), runOnce),
		newRoute[api.JudgeRequest, cellar.Judgement]("POST /v1/judge", "judge", "Grade a program against test cases", func(x *exchange) error {
			return judge(x, LargestBody(limits))
		}),
		jsonRoute("POST /v1/executions/{execution}/cancel", "cancelExecution", "Stop a call, which still gets its result", cancelExecution).duringShutdown(),
		newRoute[rawBytes, nothing]("PUT /v1/executions/{execution}/stdin", "sendStdin", "Send a command's input", sendStdin).duringShutdown(),
		jsonRoute("POST /v1/calls/{call}", "answerCall", "Answer a host function", answerCall).duringShutdown(),

		start,
		sandboxRoute("GET "+sandbox+"/commands", "listCommands", "List the background commands that are running", listCommands),
		jsonRoute("GET "+command, "getCommand", "Describe a background command", getCommand),
		wait,
		newRoute[rawBytes, nothing]("POST "+command+"/stdin", "writeCommandStdin", "Add to a background command's input", writeCommandInput),
		jsonRoute("DELETE "+command+"/stdin", "closeCommandStdin", "End a background command's input", closeCommandInput),
		sandboxRoute("POST "+command+"/signal", "signalCommand", "Send a signal to a background command's process group", signalCommand).duringShutdown(),
		sandboxRoute("POST "+command+"/resize", "resizeTerminal", "Change the size of a background command's terminal", resizeTerminal),
		jsonRoute("DELETE "+command, "killCommand", "Kill a background command and its process group", killCommand).duringShutdown(),

		dial,
		sandboxRoute("POST "+sandbox+"/previews", "createPreview", "Make a link to a port, for browsers", createPreview).made(),
		sandboxRoute("GET "+sandbox+"/previews", "listPreviews", "List the links to a sandbox's ports", listPreviews),
		sandboxRoute("DELETE "+sandbox+"/previews/{preview}", "revokePreview", "End a link, and the connections through it", revokePreview).duringShutdown(),

		sandboxRoute("GET "+sandbox+"/kernels", "listKernels", "List the kernels", listKernels),
		sandboxRoute("POST "+sandbox+"/interrupt", "interrupt", "Stop the default kernel's cell", onKernel((*cellar.Kernel).Interrupt)).duringShutdown(),
		sandboxRoute("POST "+sandbox+"/checkpoint", "checkpoint", "Checkpoint the default kernel", onKernel((*cellar.Kernel).Checkpoint)),
		sandboxRoute("POST "+kernel+"/interrupt", "interruptKernel", "Stop a kernel's cell", onKernel((*cellar.Kernel).Interrupt)).duringShutdown(),
		sandboxRoute("POST "+kernel+"/checkpoint", "checkpointKernel", "Make a crash go back to the present variables", onKernel((*cellar.Kernel).Checkpoint)),
		sandboxRoute("POST "+kernel+"/restart", "restartKernel", "Drop a kernel's variables", onKernel((*cellar.Kernel).Restart)),
		sandboxRoute("DELETE "+kernel, "closeKernel", "End a kernel", onKernel((*cellar.Kernel).Close)),

		sandboxRoute("GET "+sandbox+"/files", "listFiles", "List a folder", listFiles).with(
			parameter{name: "path", kind: "string", description: "The folder: the workspace by default."},
			parameter{name: "depth", kind: "integer", description: "How many levels: 1 by default, and 0 for all."}),
		newRoute[rawBytes, nothing]("PUT "+file, "writeFile", "Upload a file", writeFile),
		newRoute[nothing, rawBytes]("GET "+file, "readFile", "Download a file", readFile),
		sandboxRoute("DELETE "+file, "removeFile", "Remove a file, or a folder with its contents", removeFile),
		newRoute[rawBytes, nothing]("PUT "+sandbox+"/folders/{path...}", "writeFolder", "Unpack a tar archive into a folder", writeFolder),
		newRoute[nothing, rawBytes]("GET "+sandbox+"/folders/{path...}", "readFolder", "Download a folder as a tar archive", readFolder),
		sandboxRoute("GET "+sandbox+"/stat", "statFile", "Describe a file, a folder or a link", statFile).
			with(parameter{name: "path", kind: "string", description: "The workspace by default."}),
		sandboxRoute("POST "+sandbox+"/mkdir", "makeDir", "Make a folder, and those above it", makeDir),
		sandboxRoute("POST "+sandbox+"/move", "moveFile", "Move a file, a folder or a link", moveFile),
		sandboxRoute("POST "+sandbox+"/watches", "startWatch", "Watch a folder", startWatch).made(),
		sandboxRoute("POST "+sandbox+"/watches/{watch}/changes", "takeChanges", "Take a watch's changes", takeChanges),
		sandboxRoute("DELETE "+sandbox+"/watches/{watch}", "endWatch", "End a watch", endWatch),

		jsonRoute("GET /v1/workspaces/{key}", "getWorkspace", "Measure a key's lasting workspace", getWorkspace),
		jsonRoute("DELETE /v1/workspaces/{key}", "deleteWorkspace", "Delete a key's lasting workspace, and close its sandbox", deleteWorkspace),

		jsonRoute("GET /v1/tools", "listTools", "Describe the tools for a model", listTools).
			with(parameter{name: "environment", kind: "string", description: "One of the operator's environments."}),
		sandboxRoute("GET "+sandbox+"/tools", "listSandboxTools", "Describe one sandbox's tools for a model", listSandboxTools),
		jsonRoute("GET /v1/artifacts", "listArtifacts", "List a key's artifacts", listArtifacts).with(key),
		newRoute[nothing, rawBytes]("GET /v1/artifacts/{name...}", "readArtifact", "Download an artifact", readArtifact).
			with(key, parameter{name: "version", kind: "integer", description: "The latest by default."}),
		jsonRoute("DELETE /v1/artifacts", "deleteArtifacts", "Delete a key's artifacts", deleteArtifacts).with(key),
		jsonRoute("DELETE /v1/artifacts/{name...}", "deleteArtifact", "Delete every version of an artifact", deleteArtifact).with(key),

		newRoute[nothing, plainText]("GET /metrics", "getMetrics", "Read Prometheus metrics", func(x *exchange) error {
			metrics.ServeHTTP(x.Writer, x.Request)
			return nil
		}).duringShutdown(),
		newRoute[nothing, anyJSON]("GET /openapi.json", "getOpenAPI", "Read this document", func(x *exchange) error {
			document, err := document()
			if err != nil {
				return err
			}
			return x.Reply(http.StatusOK, document)
		}),
	}
	return routes
}

// LargestBody has room for code, and for files in base64.
func LargestBody(limits cellar.Limits) int64 {
	return web.CodeBody(limits) + int64(limits.FileContents)/3*4
}

func getHealth(*exchange, nothing) (api.Health, error) { return api.Health{Status: "ok"}, nil }

func getInfo(x *exchange, _ nothing) (api.Info, error) {
	tenant := x.Tenant
	capabilities, spec := tenant.Manager.Capabilities(), tenant.Manager.Spec()
	capabilities.Network = spec.Network // the most that a request can have
	capabilities.Network.Only = false
	return api.Info{
		Tenant: tenant.Name, Quota: tenant.Quota(), Backend: capabilities,
		Environments: orEmpty(tenant.Environments), Limits: api.LimitsOf(spec.Limits),
	}, nil
}

// orEmpty makes a list encode as [] rather than null.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
