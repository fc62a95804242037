"""From templates to requests, and from requests to replies. The only package that speaks HTTP."""
