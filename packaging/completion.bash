# shellcheck shell=bash
# Completes the anyverbs command. The words come from its --help, so they are never out of date.

# Offers the lines on standard input that begin with $cur.
_anyverbs_offer() {
    local line
    while IFS= read -r line; do
        [[ $line != "$cur"* ]] || COMPREPLY+=("$line")
    done
}

# Prints what follows an option in $help: DIR, say, or nothing for a switch.
_anyverbs_argument_of() {
    local option argument
    while read -r option argument; do
        [[ $option != "$1" ]] || { echo "$argument" && return; }
    done < <(grep '^  --' <<<"$help")
}

_anyverbs_offer_values() {
    case $1:$2 in
    --model:*) _anyverbs_offer < <("$program" models 2>/dev/null | sed '1d; /^$/,$d; s/ .*//') ;;
    *:DIR) _filedir -d ;;
    *:FILE) _filedir ;;
    *'|'*) _anyverbs_offer <<<"${2//|/$'\n'}" ;;
    esac
}

_anyverbs() {
    # shellcheck disable=SC2034 # _init_completion sets them all
    local cur prev words cword split
    _init_completion -s || return
    local program=${1/#\~\//$HOME/} help
    help=$("$program" --help 2>/dev/null) || return

    if ((cword == 1)); then
        _anyverbs_offer < <(sed -n 's/^  anyverbs \([a-z]\+\).*/\1/p' <<<"$help" | sort -u
                            printf '%s\n' --help --version)
        return
    fi
    local takes_command=
    grep -q -- "^  anyverbs ${words[1]} .*COMMAND" <<<"$help" && takes_command=yes
    help=$("$program" "${words[1]}" --help 2>/dev/null)

    # The command begins after "--", or at the first word that is neither an option nor its value.
    # Unlike words, COMP_WORDS has "=" and ":" as words of their own.
    local i word expects_value=
    for ((i = 2; i <= COMP_CWORD; i++)); do
        word=${COMP_WORDS[i]}
        if [[ $word == [=:]* ]]; then
            expects_value=yes
        elif [[ $expects_value ]]; then
            expects_value=
        elif [[ $word == -- ]] && ((i < COMP_CWORD)); then
            [[ $takes_command ]] && _command_offset $((i + 1))
            return
        elif [[ $word == -* ]]; then
            expects_value=$(_anyverbs_argument_of "$word")
        elif [[ $takes_command && $word ]]; then
            _command_offset "$i"
            return
        fi
    done

    local argument
    argument=$(_anyverbs_argument_of "$prev")
    if [[ $argument ]]; then
        _anyverbs_offer_values "$prev" "$argument"
    else
        _anyverbs_offer < <(sed -n 's/^  \(--[a-z-]\+\).*/\1/p' <<<"$help" | sort -u)
    fi
}

complete -F _anyverbs anyverbs
