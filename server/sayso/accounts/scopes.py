"""Describes what each token scope allows. A test compares these words with the routes."""

from sayso.domain.actors import Right

SCOPE_LABELS = {
    Right.READ: (
        "Read conversations, cards, project files, rules and the audit log. Try rules, and sign a "
        "phone in with the same scopes. An administrator's token can also read the metrics."
    ),
    Right.CHAT: (
        "Start, rename and delete conversations, and tighten their settings. Send messages, which "
        "can run any tool that needs no card. Stop runs and processes, undo changes, remove "
        "worktrees, request merges, use app previews and run client tools."
    ),
    Right.SETTINGS: (
        "Rename conversations, loosen their settings and raise their budgets. Save and revoke "
        "rules, turn the contained mode on or off, and add and remove projects. With `approve`, "
        "accept plans and merge changes to settings files. An administrator's token can also trust "
        "projects, which lets their hooks and servers run, and manage MCP sign-ins and connections."
    ),
    Right.APPROVE: (
        "Answer cards and questions, which lets calls run, and edit a call before allowing it. "
        "Make, decline and undo merges. With `chat`, bring back changes that a review undid."
    ),
    Right.GATE: "Ask about the calls of an agent that runs elsewhere, and withdraw their cards.",
}

ALL_SCOPES_LABEL = (
    "A token that has `read`, `chat`, `settings` and `approve` together can also manage its user's "
    "tokens, sessions and password. An administrator's can manage all users and members too."
)
