"""The search of Miroshnikov, Kotsiopoulos, Franks and Ravi Kannan, which transforms the inputs."""
