# shellcheck shell=bash
# Completion for vmm and vmmctl. Flags, their choices and commands come from the program's --help.

_exotrace_offer() {
	mapfile -t COMPREPLY < <(compgen -W "$1" -- "$2")
}

# Asks the vmm whose socket is on the line for the functions that begin like this.
_exotrace_functions() {
	local program=$1 word=$2 socket=${EXOTRACE_SOCKET-} i
	local before=${word%"${word##*,}"}

	for ((i = 1; i < COMP_CWORD; i++)); do
		[[ ${COMP_WORDS[i]} == --socket ]] && socket=${COMP_WORDS[i + 1]}
		[[ $socket == = ]] && socket=${COMP_WORDS[i + 1]}
	done
	[[ ${program##*/} == vmmctl && $socket ]] || return 0
	# The names are the guest's, so only plain ones may reach the command line.
	mapfile -t COMPREPLY < <(timeout 2 "$program" --socket "$socket" list "${word##*,}*" \
		2>/dev/null | cut -d ' ' -f 1 | grep -xE '[A-Za-z0-9_.]+')
	COMPREPLY=("${COMPREPLY[@]/#/$before}")
}

_exotrace() {
	local program=$1 word=$2 flag=$3 help value i

	# What follows is a tool's own command line.
	for ((i = 1; i < COMP_CWORD; i++)); do
		[[ ${program##*/}:${COMP_WORDS[i]} =~ ^(vmm:--|vmmctl:)bpf$ ]] || continue
		COMPREPLY=()
		if ((i + 1 == COMP_CWORD)); then
			mapfile -t COMPREPLY < <(compgen -c -- "$word")
		else
			compopt -o default 2>/dev/null
		fi
		return 0
	done
	[[ $flag == = ]] && flag=${COMP_WORDS[COMP_CWORD - 2]}
	[[ $word == = ]] && word=
	help=$("$program" --help 2>/dev/null)
	# What --help shows after the flag, leaving out the examples.
	[[ $flag == -o ]] && flag=--output
	[[ $flag =~ ^--[a-z-]+$ ]] &&
		value=$(grep -v '^  vmm' <<<"$help" | grep -oE -- " \[?$flag [^ ]+" |
			cut -d ' ' -f 3 | grep -m 1 -E '^.?[A-Z]|\|')

	COMPREPLY=()
	case $flag:${value-} in
	--trace:* | --exclude:* | --graph:* | --redirect:* | list:* | trace:*)
		_exotrace_functions "$program" "$word"
		;;
	*:*'|'*) _exotrace_offer "$(tr '|' '\n' <<<"${value//NAME/}" | grep -v FILE)" "$word" ;;&
	*:*FILE* | *:*PATH* | *:SOCKET | *:DIR | *:*PROGRAM) compopt -o default 2>/dev/null ;;
	*:)
		if [[ ${program##*/} == vmmctl && $word != -* ]]; then
			_exotrace_offer "$(sed -n '/^Commands:/,/^$/s/^  \([a-z].\{0,21\}\).*/\1/p' \
				<<<"$help" | grep -oE '(^|  )[a-z]+')" "$word"
		fi
		;;
	esac
	if [[ $word == -* && -z ${value-} ]]; then
		_exotrace_offer "$(grep -oE -- '--[a-z][a-z-]+' <<<"$help" | sort -u)" "$word"
	fi
}

complete -F _exotrace vmm vmmctl
