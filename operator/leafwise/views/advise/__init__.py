"""`leafwise advise`: what isolation costs a site, and the partition that would cost less."""
