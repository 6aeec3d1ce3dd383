# shellcheck shell=bash disable=SC2016,SC2034
# Runs Bash cells. __init__.py has the protocol.

exec 250<&3 3<&- 4<&- # scripts use the low numbers
__cellar_running=
__cellar_status=

# Cells run outside any function, where `declare` makes globals. The outer loop outlasts a stray `break`.
__cellar_loop='while :; do while { __cellar_next "$?"; } 2>/dev/null; do eval "$__cellar_code" 250<&-; done; done'

__cellar_answer() { builtin printf '%s\0' "$1" "${2-}" "${3-}" "${4-}" >&250; }

__cellar_read() { IFS= TMOUT= builtin read -r -d '' -u 250 "$1" || builtin exit; }

# Ends the cell but not the shell: in place of each next command, it leaves a function, or else all loops.
# With extdebug, a trap that fails skips the command.
__cellar_abandon='if [[ ${FUNCNAME-} ]]; then return 0; else trap - DEBUG; ! continue 9999; fi'
__cellar_stop='{ set +e; shopt -s extdebug; trap "$__cellar_abandon" DEBUG; }'

exit() {
	local status=${1-$?}
	((BASHPID == $$)) || builtin exit "$status"
	__cellar_status=$status
	eval "$__cellar_stop"
}

# Reports on the last cell, and waits for the next one.
__cellar_next() {
	trap '' INT
	shopt -u extdebug
	set +e -E
	local status=${__cellar_status:-$1} number folder count change
	if [[ $__cellar_running ]]; then
		__cellar_answer exit "$status"
	fi
	__cellar_read number
	__cellar_read folder
	__cellar_read __cellar_code
	__cellar_read count
	for (( ; count > 0; count--)); do
		__cellar_read change
		if [[ $change == *=* ]]; then declare -gx -- "$change"; else unset -v -- "$change"; fi
	done
	[[ -z $folder ]] || builtin cd -- "$folder"
	__cellar_running=1 __cellar_status=
	trap '__cellar_failed=$?; if [[ $- == *e* ]] && ((BASHPID == $$)); then __cellar_status=$__cellar_failed; eval "$__cellar_stop"; fi' ERR
	trap '__cellar_status=130; eval "$__cellar_stop"' INT
	__cellar_answer begun
}
