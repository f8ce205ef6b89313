cache: {enabled: false}
tags: {background: false}
