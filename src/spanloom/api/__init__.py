"""The Python interface: it joins the other packages."""
