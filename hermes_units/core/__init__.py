"""Values and decisions. Nothing here touches a file, a process, a clock or a terminal."""
