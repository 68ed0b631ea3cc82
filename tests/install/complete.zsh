# complete.zsh FOLDER LINE: prints what Tab offers after LINE. zsh completes only on a terminal.
zmodload zsh/zpty
cat >setup.zsh <<'END'
autoload -U compinit && compinit -uD
compadd() {
    local -a found
    [[ " $* " == *" -"[OAD]" "* ]] || builtin compadd -O found "$@"
    offers+=($found)
    builtin compadd "$@"
}
report() {
    print -l -- $offers >offers
    kill -KILL $$
}
comppostfuncs=(report)
print RE''ADY
END
zpty shell zsh -fi
zpty -w shell "fpath=(${(q)1} \$fpath); source setup.zsh"
zpty -r shell output '*READY*'
zpty -wn shell "$2"$'\t'
while zpty -r shell output; do :; done
cat offers
rm offers setup.zsh
