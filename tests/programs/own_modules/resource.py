ORIGIN = "beside the script"
