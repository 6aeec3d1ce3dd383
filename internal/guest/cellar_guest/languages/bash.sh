# shellcheck shell=bash disable=SC2016,SC2034
# Runs Bash cells. __init__.py has the protocol.

exec 250<&3 3<&- 4<&- # scripts use the low numbers
__cellar_running=
__cellar_status=

# Cells run outside any function, where `declare` makes globals. The outer loop outlasts a stray `break`.
__cellar_loop='while :; do while { __cellar_next "$?"; } 2>/dev/null; do eval "$__cellar_code" 250<&-; done; done'

__cellar_answer() { builtin printf '%s\0' "$1" "${2-}" "${3-}" "${4-}" >&250; }

__cellar_read() { IFS= TMOUT= builtin read -r -d '' -u 250 "$1" || builtin exit; }

# Ends the cell but not the shell, by leaving all loops. Only by the rules of Bash 4.3 does that leave functions too.
BASH_COMPAT=4.3
__cellar_stop='{ set +e; continue 9999; }'

exit() {
	__cellar_status=${1-$?}
	((BASHPID == $$)) || builtin exit "$__cellar_status"
	# Bash itself says what a status such as -1 or a word comes to.
	if [[ $__cellar_status != [0-9] ]]; then
		(builtin exit "$__cellar_status") && __cellar_status=0 || __cellar_status=$?
	fi
	eval "$__cellar_stop"
}

# Reports on the last cell, and waits for the next one.
__cellar_next() {
	trap '' INT
	set +eu -E
	if [[ $__cellar_running ]]; then
		__cellar_answer exit "${__cellar_status:-$1}"
	fi
	__cellar_read __cellar_number
	__cellar_read __cellar_folder
	__cellar_read __cellar_code
	__cellar_read __cellar_count
	for (( ; __cellar_count > 0; __cellar_count--)); do
		__cellar_read __cellar_change
		if [[ $__cellar_change == *=* ]]; then declare -gx -- "$__cellar_change"; else unset -v -- "$__cellar_change"; fi
	done
	[[ -z $__cellar_folder ]] || builtin cd -- "$__cellar_folder"
	__cellar_running=1 __cellar_status=
	trap '__cellar_failed=$?; if [[ $- == *e* ]] && ((BASHPID == $$)); then __cellar_status=$__cellar_failed; eval "$__cellar_stop"; fi' ERR
	trap '__cellar_status=130; eval "$__cellar_stop"' INT
	__cellar_answer begun
}
