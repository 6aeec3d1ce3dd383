package cellar

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// toolchain says how the programs of one language are run. Python has no row to fill in, as it is forked.
type toolchain struct {
	file, needs string
	// compile leaves all that run needs in buildFolder. MEMORY_MB is the limit.
	compile, run string
}

const buildFolder = ".build"

// nodePrelude keeps process.exit from dropping output, of which Node would lose more on a busy machine.
var nodePrelude = File{Path: ".prelude.cjs", Content: []byte("process.stdout._handle?.setBlocking?.(true)")}

var toolchains = map[string]toolchain{
	"python":     {},
	"bash":       {"main.sh", "bash", "", "bash main.sh"},
	"javascript": {"main.js", "node", "", "node --max-old-space-size=$MEMORY_MB --require ./" + nodePrelude.Path + " main.js"},
	"go":         {"main.go", "go", "CGO_ENABLED=0 GOTOOLCHAIN=local go build -o .build/main main.go", "env GOMEMLIMIT=$((MEMORY_MB * 3 / 4))MiB .build/main"},
	// C++20 refuses some usual programs, such as those with `cin >> s + 1` or a global named `numbers`.
	// The stack is that of contests, for which solutions recurse a million deep.
	"cpp": {"main.cpp", "g++", "build() { g++ -O2 -std=gnu++$1 -pthread -o .build/main main.cpp; }; " +
		"build 20 2>.errors; status=$?; [ $status != 0 ] && build 17 2>/dev/null && exit; cat .errors >&2; exit $status",
		"sh -c 'ulimit -S -s 262144 2>/dev/null; exec .build/main'"},
	"java": {"CLASS.java", "javac", "javac -J-XX:-UsePerfData -encoding UTF-8 -d .build 'CLASS.java'",
		"java -XX:+UseSerialGC -XX:-UsePerfData -Xss64m -Xmx$((MEMORY_MB * 3 / 4))m -Dfile.encoding=UTF-8 -ea -cp .build 'MAIN'"},
}

var (
	toolchainAliases = map[string]string{"": "python", "c++": "cpp", "node": "javascript", "nodejs": "javascript", "js": "javascript", "python3": "python"}
	// javaToken matches comments and literals too, so that what is in them is passed over.
	javaToken = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?s)([\w$.]{1,200}|[{}])|//[^\n]*|/\*.*?(?:\*/|$)|"""(?:\\.|.)*?(?:"""|$)|"(?:\\.|[^"\n])*"?|'(?:\\.|[^'\n])*'?`)
	})
)

func toolchainOf(language, code string) (toolchain, error) {
	language = strings.ToLower(language)
	t, known := toolchains[cmp.Or(toolchainAliases[language], language)]
	if !known {
		return t, errorf(ErrInvalid, "programs in %.40q cannot be graded: use one of %s", language, strings.Join(slices.Sorted(maps.Keys(toolchains)), ", "))
	} else if !strings.HasPrefix(t.file, "CLASS") {
		return t, nil
	}
	file, main := javaClasses(code)
	named := strings.NewReplacer("CLASS", file, "MAIN", main).Replace
	return toolchain{named(t.file), t.needs, named(t.compile), named(t.run)}, nil
}

// javaClasses returns the class after which the file must be named, and the full name of the one to run.
func javaClasses(code string) (file, main string) {
	var pkg, class, last string
	depth, public := 0, false
	for at := javaToken().FindStringSubmatchIndex(code); at != nil; at = javaToken().FindStringSubmatchIndex(code) {
		token, skipped := code[at[0]:at[1]], at[2] < 0
		if code = code[at[1]:]; skipped {
			continue
		}
		switch {
		case token == "{":
			depth++
		case token == "}":
			depth--
		case depth == 1 && last == "void" && token == "main" && (main == "" || class == file || class == "Main" && main != file):
			main = class
		case depth != 0:
		case token == "public":
			public = true
		case last == "package":
			pkg = token + "."
		case last == "class", last == "interface", last == "enum", last == "record":
			if class = token; public {
				file, public = class, false
			}
		}
		last = token
	}
	file = cmp.Or(file, "Main")
	return file, pkg + cmp.Or(main, file)
}

// toolPath adds where Go's own installer puts it.
const toolPath = "PATH=$PATH:/usr/local/go/bin; "

// outOfMemory is how the languages end when memory is refused to them.
var outOfMemory = regexp.MustCompile(`(?m)^(?:[\w.]*MemoryError\b|Exception in thread .*java\.lang\.OutOfMemoryError|.*'std::bad_alloc'|FATAL ERROR: .*heap out of memory|fatal error: .*out of memory)`)
