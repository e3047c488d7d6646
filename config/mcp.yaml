# MCP servers. As shipped there are none. A server's tools ask, unless you say otherwise here.
# Edits apply without a restart. docs/mcp.md describes each key.

# servers:
#   - name: time
#     command: [uvx, mcp-server-time]
#     policy: auto
#
#   - name: tracker
#     url: https://mcp.example.com/mcp
#     headers: {Authorization: "Bearer ${TRACKER_TOKEN}"}   # leave it out to sign in with OAuth
#     policies: {list_issues: auto, delete_issue: deny}
#     idempotent: [list_issues]                             # may run again after a crash
