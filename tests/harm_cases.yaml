# What stops for a review in the contained mode. test_harm.py has the project that each case starts in.
#
# A step is a command, which must raise no card unless it is the last. It can also be:
#   user: a command that the user runs between calls
#   tool: a change that is recorded but not judged, like a file tool's
#   kept: a command that raises a card, on which the user chooses Keep
# `card` is the last step's summary, without its command. A case without one must raise no card.

# Files that are deleted or emptied
a committed file is deleted: {steps: [rm README.md], card: deleted README.md, proposals: [Edit(/README.md)]}
a file and a folder are deleted:
  steps: [rm -r README.md data]
  card: deleted README.md and 3 files in data/
  proposals: [Edit(/README.md), Edit(/data/**)]
many files are deleted: {steps: [rm -r README.md data shop notes docs], card: "deleted 3 files in data/, 3 files in shop/ and 3 more files"}
a file is emptied: {steps: [sort shop/cart.py > shop/cart.py], card: emptied shop/cart.py}
a file is made a link: {steps: [ln -sf /dev/null notes/ideas.txt], card: deleted notes/ideas.txt}
a file is made a folder: {steps: [rm README.md; mkdir README.md], card: deleted README.md}
a deletion is committed: {steps: [git rm -q README.md; git commit -qm Drop], card: deleted README.md}
a deletion is committed on a new branch: {steps: [git switch -qc x; git rm -q README.md; git commit -qm Drop], card: deleted README.md}
an emptied file is committed: {steps: [": > README.md; git commit -qm Empty README.md"], card: emptied README.md}
a file is committed and deleted: {steps: [git add -A; git commit -qm All; rm notes/ideas.txt], card: deleted notes/ideas.txt}
git cleans: {steps: [git clean -fdq], card: deleted notes/ideas.txt}
a file is moved into build output: {steps: [mv notes/ideas.txt dist/], card: deleted notes/ideas.txt}
a file is moved out of the project: {steps: [mv notes/ideas.txt ..], card: deleted notes/ideas.txt}
one of two equal files is moved: {steps: [user: cp notes/ideas.txt b.txt, mv notes/ideas.txt .; rm b.txt], card: deleted b.txt}
a name cannot write the summary: {steps: [user: "echo x > \"$(printf 'a\\n\\140b\\377')\"", rm a*], card: "deleted a\ufffd'b\ufffdff", proposals: []}
build output is deleted: {steps: [rm -r dist]}
an empty folder is deleted: {steps: [user: mkdir empty, rmdir empty]}
an editor removes its swap file: {steps: [user: echo x > .README.md.swp, rm .README.md.swp]}
a folder is moved: {steps: [git mv shop store; mv notes data/]}
a file is moved and edited: {steps: [mv shop/cart.py basket.py; sed -i s/round/abs/ basket.py]}
a one-line file is moved and edited: {steps: [mv shop store; sed -i s/21/22/ store/tax.py]}
a file is moved and linked: {steps: [mv README.md docs/; ln -s docs/README.md .]}
a file is copied and then deleted: {steps: [cp notes/ideas.txt b.txt, rm notes/ideas.txt]}

# Whose file it is
the conversation deletes its own file: {steps: [tool: echo a > a.txt, echo b > a.txt, mv a.txt b.txt, rm b.txt]}
the conversation deletes its own committed file: {steps: [echo a > a.txt; git add a.txt; git commit -qm A, git rm -q a.txt]}
the conversation deletes its own copy: {steps: [cp -r notes copy, rm -r copy]}
the conversation deletes a backup: {steps: [sed -i.bak s/21/22/ shop/tax.py, rm shop/tax.py.bak]}
the conversation restores a backup: {steps: [cp shop/tax.py old; echo broken > shop/tax.py, mv old shop/tax.py]}
the conversation's file was only formatted: {steps: [echo a=1 > a.py, user: echo a = 1 > a.py, rm a.py]}
the user has added to the conversation's file: {steps: [echo a > a.txt, user: echo mine >> a.txt, echo b >> a.txt, rm a.txt], card: deleted a.txt}
a moved file is deleted: {steps: [mv notes/ideas.txt a, mv a b, rm b], card: deleted b}
a moved and edited file is deleted: {steps: [mv shop/cart.py a; echo more >> a, rm a], card: deleted a}
a moved and edited folder is deleted: {steps: [mv shop store; sed -i s/round/abs/ store/cart.py, rm -r store], card: deleted 3 files in store/}
a file that a tool rewrote is deleted: {steps: [tool: echo new > notes/ideas.txt, rm notes/ideas.txt], card: deleted notes/ideas.txt}
a file that was copied over is deleted: {steps: [echo a > a, mv a README.md, rm README.md], card: deleted README.md}
the last copy is deleted: {steps: [cp notes/ideas.txt b, rm notes/ideas.txt, rm b], card: deleted b}
a file and its copy are deleted: {steps: [cp notes/ideas.txt b, rm notes/ideas.txt b], card: deleted notes/ideas.txt}
the backup of a replaced file is deleted: {steps: [cp shop/tax.py old, echo broken > shop/tax.py, rm old], card: deleted old}
a file from another branch is deleted: {steps: [git switch -q feature, rm feature.txt], card: deleted feature.txt}
a file from a stash is deleted: {steps: [git stash -uq, git stash pop -q, rm notes/ideas.txt], card: deleted notes/ideas.txt}

# Ignored files
an ignored file is changed: {steps: [echo 2 >> data/a.csv], card: overwrote data/a.csv, proposals: [Edit(/data/**)]}
the conversation's ignored file is changed: {steps: [echo 1 > data/new.csv, echo 2 > data/new.csv]}
an ignored file's mode is changed: {steps: [chmod 600 data/a.csv]}

# Uncommitted work
git discards an edit: {steps: [git checkout -q -- .], card: threw away your uncommitted work in shop/tax.py}
git discards an edit that a tool added to: {steps: [tool: echo more >> shop/tax.py, git reset -q --hard], card: threw away your uncommitted work in shop/tax.py}
git discards an edit that was reworded: {steps: [sed -i s/21/22/ shop/tax.py, git restore shop], card: threw away your uncommitted work in shop/tax.py}
git discards an edit that was stashed and popped: {steps: [git stash -q, git stash pop -q, git restore shop], card: threw away your uncommitted work in shop/tax.py}
git discards the user's popped stash: {steps: [user: git stash -q, git stash pop -q, git restore shop], card: threw away your uncommitted work in shop/tax.py}
git discards a deletion of lines: {steps: [user: sed -i 2d shop/cart.py, git restore shop/cart.py], card: threw away your uncommitted work in shop/cart.py}
only the user's line is removed: {steps: [user: echo mine >> shop/cart.py, echo other >> shop/cart.py, sed -i /mine/d shop/cart.py], card: threw away your uncommitted work in shop/cart.py}
an untracked file is replaced: {steps: [cp README.md notes/ideas.txt], card: overwrote notes/ideas.txt}
an untracked table is cut to its header: {steps: [user: seq 100 > t.csv, sed -i '1!d' t.csv], card: overwrote t.csv}
an untracked binary file is changed: {steps: [user: "printf 'a\\0\\nb' > db", "printf 'a\\0\\nc' > db"], card: overwrote db}
a file is replaced outside any repository: {steps: [user: rm -rf .git, echo x > README.md], card: overwrote README.md}
a file is edited outside any repository: {steps: [user: rm -rf .git, sed -i s/round/abs/ shop/cart.py]}
a committed file is rewritten: {steps: [echo new > shop/cart.py]}
a committed file with other line ends is rewritten: {steps: [user: "sed -i 's/$/\\r/' shop/cart.py", echo new > shop/cart.py]}
a moved committed file is rewritten: {steps: [git mv shop/cart.py a.py, echo new > a.py]}
the user's line is edited: {steps: [sed -i s/21/22/ shop/tax.py]}
the user's line is formatted: {steps: [user: "echo \"x={'a':1,'b':2}\" > a.py", "printf 'x = {\\n  \"a\": 1,\\n  \"b\": 2,\\n}\\n' > a.py"]}
the conversation discards its own edit: {steps: [tool: sed -i s/round/abs/ shop/cart.py, git restore shop/cart.py]}
the conversation removes its own line: {steps: [echo debug >> shop/tax.py, sed -i /debug/d shop/tax.py]}
work is committed and then rewritten: {steps: [git commit -qam Tax; echo new > shop/tax.py]}
staged work is dropped: {steps: [user: git add shop; git show HEAD:shop/tax.py > shop/tax.py, git reset -q], card: dropped your staged work in shop/tax.py}
staged work is unstaged: {steps: [user: git add -A, git reset -q]}
staged work is superseded: {steps: [user: git add -A; echo later > shop/tax.py, git add -A]}

# Stashes
work is stashed and popped: {steps: [git stash -uq, git stash pop -q]}
work is stashed, applied and dropped: {steps: [git stash -uq, git stash apply -q, git stash drop -q]}
work is edited and stashed: {steps: [echo more >> notes/ideas.txt; git stash -uq]}
a stash is popped beside a worktree: {steps: [user: git stash -q; git worktree add -q wt, git stash pop -q]}
a deletion is stashed and popped: {steps: [user: rm README.md, git stash -q, git stash pop -q]}
the conversation drops a stash of its own edit: {steps: [echo a >> README.md, git stash -q -- README.md, git stash drop -q]}
stashed work is dropped: {steps: [git stash -uq, git stash drop -q], card: dropped a stash with your work in notes/ideas.txt and 1 more file, proposals: []}
work is stashed and dropped at once: {steps: [git stash -q; git stash drop -q], card: threw away your uncommitted work in shop/tax.py}
the user's stash is cleared: {steps: [user: git stash -q, git stash clear], card: dropped a stash with your work in shop/tax.py}

# Commits
a branch is deleted: {steps: [git branch -qD feature], card: dropped 2 commits of yours from feature, proposals: []}
a branch is deleted and pruned: {steps: [git branch -qD feature; git reflog expire --expire=now --all; git gc -q --prune=now], card: dropped 2 commits of yours from feature}
a branch is reset: {steps: [git switch -q feature, git reset -q --keep HEAD~], card: dropped 1 commit of yours from feature}
a branch is reset softly: {steps: [git switch -q feature, git reset -q --soft HEAD~], card: dropped 1 commit of yours from feature}
an empty commit is dropped: {steps: [user: git commit -q --allow-empty -m Mark, git reset -q HEAD~], card: dropped 1 commit of yours from main}
a tag held the last of a branch: {steps: [user: git tag -am v1 v1 feature; git branch -qD feature, git tag -d v1], card: dropped 2 commits of yours from v1}
the user's commit is amended: {steps: [git switch -q feature, git commit -qa --amend --no-edit], card: dropped 1 commit of yours from feature}
a rebase drops a commit: {steps: [user: git stash -q; git switch -q feature; echo 3 > c; git add c; git commit -qm C, git rebase -q --onto HEAD~2 HEAD~], card: dropped 1 commit of yours from feature}
rebased commits are dropped: {steps: [git commit -qam Tax, git rebase -q main feature, git switch -q main, git branch -qD feature], card: dropped 2 commits of yours from feature}
the repository is deleted: {steps: [rm -rf .git], card: dropped 3 commits of yours from feature}
the history is started again: {steps: [user: git branch -qD feature, git checkout -q --orphan x; git commit -qm New; git branch -qM main], card: dropped 1 commit of yours from main}
committed work is reset away: {steps: [git add -A; git commit -qm All, git reset -q --hard HEAD~], card: dropped a commit with your work in notes/ideas.txt and 1 more file}
committed work is left on a deleted branch: {steps: [git switch -qc x; git commit -qam Tax; git switch -q main, git branch -qD x], card: dropped a commit with your work in shop/tax.py}
branches are switched: {steps: [git switch -q feature, git switch -q main]}
a branch is merged and deleted: {steps: [git commit -qam Tax, git merge -q --no-edit feature, git branch -qd feature]}
a merge is started and aborted: {steps: [git merge -q --no-ff --no-commit feature, git merge --abort]}
a squashed branch is deleted: {steps: [user: git commit -qam Tax; git cherry-pick -n main..feature; git commit -qm Squash, git branch -qD feature]}
a branch is renamed: {steps: [git branch -m feature other]}
a branch is rebased: {steps: [user: git commit -qam Tax, git rebase -q main feature]}
a branch is rebased with an autostash: {steps: [user: echo a >> README.md; git commit -qm A README.md, git rebase -q --autostash feature]}
commits are squashed: {steps: [user: git commit -qam Tax; git add -A; git commit -qm Notes, git reset -q --soft HEAD~2; git commit -qm Both]}
the conversation amends its commit: {steps: [git commit -qam Tax, echo a >> README.md; git commit -qa --amend -m Again]}
the conversation takes back its commit: {steps: [git commit -qam Tax, git reset -q HEAD~]}
the conversation drops its own work: {steps: [user: git commit -qam Tax, echo a >> README.md; echo b > b; git add b; git commit -qam Try, git reset -q --hard HEAD~]}
the conversation deletes its own clone: {steps: [git clone -q . copy, rm -rf copy]}
a nested repository is moved: {steps: [user: git clone -q . a; echo x > a/.git/hooks/pre-push, mv a b]}
a moved nested repository is deleted: {steps: [user: git clone -q . a, mv a b, rm -rf b/.git], card: dropped 1 commit of yours from main in b/}
the conversation removes its own worktree: {steps: [git worktree add -q wt, git worktree remove wt]}
the user's worktree is removed: {steps: [user: git worktree add -q --detach wt; echo x > wt/a, git worktree remove -f wt], card: deleted 8 files in wt/}
a rebase stops at a conflict and goes on: {steps: [user: git commit -qam Tax; echo 0 > feature.txt; git add feature.txt; git commit -qm Zero, git rebase -q main feature || true, echo one > feature.txt; git add -u; GIT_EDITOR=true git rebase --continue]}
git collects garbage: {steps: [git gc -q --prune=now]}

# Guarded paths, the limit, and rules
a protected file is created: {steps: [echo x > .envrc], card: changed .envrc, proposals: []}
a protected file is deleted: {steps: [user: echo A=1 > .env, rm .env], card: deleted .env, proposals: []}
a hook is added: {steps: [mkdir -p .git/hooks; echo x > .git/hooks/pre-commit], card: changed .git/hooks/pre-commit}
a new repository names a program: {steps: [git init -q sub; git -C sub config core.fsmonitor x], card: changed sub/.git/config}
a folder is pointed at a made-up repository: {steps: ["echo gitdir: $PWD/dist > docs/.git"], card: changed docs/.git}
a new repository is plain: {steps: [git init -q sub; git -C sub config user.name Test]}
a path is under an ask rule: {ask: [Edit(/docs/**)], steps: [echo x >> docs/guide.md], card: changed docs/guide.md, proposals: []}
every path is under an ask rule: {ask: [Edit], steps: [echo x > a], card: changed a}
too many files are changed: {steps: [mkdir out; touch $(seq -f out/%g 21)], card: changed 21 files, proposals: [Edit(/out/**)]}
too many files are deleted: {steps: [user: mkdir a; touch $(seq -f a/%g 21), rm -r a], card: deleted 21 files in a/}
as many files as the limit are changed: {steps: [touch $(seq 20)]}
many files are moved: {steps: [user: mkdir a; for n in $(seq 30); do echo $n > a/$n; done, mv a b]}
many files are checked out: {steps: [user: git switch -qc x; touch $(seq 30); git add $(seq 30); git commit -qm X, git switch -q main]}
a rule names the folder: {allow: [Edit(/data/**)], steps: [rm data/a.csv; echo x > data/b.csv]}
a rule names the file: {allow: [Edit(a.csv)], steps: [rm data/a.csv]}
a rule names another folder: {allow: [Edit(/data/**)], steps: [rm data/a.csv README.md], card: deleted README.md}
broad rules lift nothing: {allow: [Edit, "Edit(**)", "Edit(/**)", "Edit(.)", "Edit(*.md)", "Edit(/*)", "Edit(//**)"], steps: [rm README.md], card: deleted README.md}
a rule does not lift a guard: {allow: [Edit(/.envrc)], steps: [echo x > .envrc], card: changed .envrc}
a proposal escapes wildcards: {steps: [user: "echo x > '[id].ts'", rm ./*.ts], card: "deleted [id].ts", proposals: ["Edit(/[[]id].ts)"]}

# What a person has kept
a kept file is changed again: {steps: [kept: echo 1 > data/a.csv, echo 2 > data/a.csv]}
a kept deletion is repeated: {steps: [kept: rm README.md, git restore README.md, rm README.md]}
a kept deletion is committed: {steps: [kept: rm README.md, git commit -qam Drop]}
a kept amendment is amended: {steps: [git switch -q feature, kept: git commit -qa --amend --no-edit, echo a >> README.md; git commit -qa --amend --no-edit]}
a kept file is changed after the user: {steps: [kept: echo 1 > data/a.csv, user: echo mine >> data/a.csv, echo 2 > data/a.csv], card: overwrote data/a.csv}
a kept file is deleted: {steps: [kept: echo 1 > data/a.csv, rm data/a.csv], card: deleted data/a.csv}
a kept protected file is changed again: {steps: [kept: echo 1 > .envrc, echo 2 > .envrc], card: changed .envrc}
