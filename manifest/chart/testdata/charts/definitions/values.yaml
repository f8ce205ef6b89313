crds: {enabled: true, annotations: {}}
