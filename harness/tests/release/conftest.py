collect_ignore = ["f5005f4"]
