# Types each line and a Tab into a real zsh, and prints the words that it offers.
#
# usage: zsh -f complete.zsh FUNCTIONS_FOLDER LINE...
zmodload zsh/zpty
export FUNCTIONS=$1 TERM=dumb
export SETUP='
fpath=($FUNCTIONS $fpath)
autoload compinit && compinit -D -u
# A call with -A, -D or -O only asks which words would match.
compadd() {
    local -a matches
    [[ ${@[1,(i)(-|--)]} == *-[ADO]\ * ]] || builtin compadd -O matches "$@"
    offered+=($matches)
    builtin compadd "$@"
}
offer() {
    offered=()
    zle complete-word
    print -r -- "<<$offered>>"
    BUFFER=
}
zle -N offer
bindkey "^I" offer
unsetopt auto_list auto_menu
print "<<ready>>"'
zpty shell zsh -f -i
zpty -w shell 'eval $SETUP'
zpty -r shell reply '*<<*>>*'
for line in $@[2,-1]; do
    zpty -n -w shell "$line"$'\t'
    zpty -r shell reply '*<<*>>*'
    print -r -- ${${reply#*<<}%%>>*}
done
zpty -d shell
