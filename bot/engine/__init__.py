"""Does a job start, and where?"""
