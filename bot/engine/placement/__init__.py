"""Do all the members have a place together?"""
