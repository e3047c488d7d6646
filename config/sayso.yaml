# Sayso's settings. As shipped, every line is a comment and the defaults apply.
# Edits apply without a restart. docs/configuration.md describes each key.

# model:
#   name: claude-sonnet-5-6     # SAYSO_MODEL overrides this
#   max_tokens: 32000
#   thinking: true              # left out, these three are sent only to Claude models
#   prompt_caching: true
#   images: true
#   retries: 5

# Defaults for every conversation: auto, ask or deny.
# tool_policies:
#   write_file: ask
#   edit_file: ask

# Rules for single commands, paths and hosts. See docs/rules.md.
# permissions:
#   allow: ["Bash(pytest *)"]
#   deny: ["Read(.env)"]
#   allowReadOnlyCommands: true

# limits:
#   steps: 200                  # model replies in one run

# Commands get only ordinary variables such as PATH and HOME. Name any more that they need.
# shell:
#   pass_env: [DATABASE_URL, "NODE_*"]

# Private or local hosts that web_fetch may reach.
# web_fetch:
#   allow_private: [wiki.example.com, 10.1.0.0/16]

# github:
#   api_url: https://github.example.com/api/v3

# The address that browsers on other machines use.
# public_url: https://sayso.example.com
