package cli

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"
)

// completeWord, as the first argument, asks for what can follow the words after it.
// The scripts ask each time, so they never go out of date.
const completeWord = "__complete"

var completionScripts = map[string]string{
	"bash": `_millrace() {
	local IFS=$'\n'
	COMPREPLY=($("$1" __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
}
complete -o default -F _millrace millrace
`,
	"zsh": `#compdef millrace
_millrace() {
	local -a choices
	choices=(${(f)"$(${words[1]} __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
	if (( $#choices )); then compadd -a choices; else _files; fi
}
if [[ $funcstack[1] == _millrace ]]; then _millrace "$@"; else compdef _millrace millrace; fi
`,
	"fish": `function __millrace
	set -l words (commandline -opc)
	set -l current (commandline -ct)
	$words[1] __complete $words[2..] "$current" 2>/dev/null; or __fish_complete_path "$current"
end
complete -c millrace -f -a '(__millrace)'
`,
}

func (a *app) completionCommand() *cli.Command {
	var shells []*cli.Command
	for _, shell := range []string{"bash", "zsh", "fish"} {
		shells = append(shells, leaf(cli.Command{
			Name: shell, Usage: "print the completion script for " + shell,
			Action: func(*cli.Context) error {
				fmt.Fprint(a.stdout, completionScripts[shell])
				return nil
			},
		}))
	}
	return group("completion", "print a shell completion script", shells...)
}

// complete prints the commands or flags that begin like the last word, and reports whether there were any.
func (a *app) complete(root *cli.Command, words []string) (found bool) {
	if len(words) == 0 {
		return false
	}
	last := len(words) - 1
	line, _ := parseLine(root, words[:last]) // an unfinished line is seldom valid
	choices := commandNames(line.command)
	if strings.HasPrefix(words[last], "-") {
		choices = append(flagNames(line.command), "--help")
	}
	for _, choice := range choices {
		if strings.HasPrefix(choice, words[last]) {
			a.say("%s", choice)
			found = true
		}
	}
	return found
}
