"""The MCP client. Only `connection` and `stdio` import the SDK, which takes a second to load."""
