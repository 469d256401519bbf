"""The Markdown files that users write for an agent: instructions, skills, commands and subagents."""
