"""The Agent Client Protocol, through which editors drive an agent."""
