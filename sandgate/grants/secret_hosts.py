"""Where the keys in well-known variables are used, so that `allow --secret` needs no `--to` for them."""

KNOWN: dict[str, tuple[str, ...]] = {
    "ANTHROPIC_API_KEY": ("api.anthropic.com",),
    "COHERE_API_KEY": ("api.cohere.com",),
    "DEEPSEEK_API_KEY": ("api.deepseek.com",),
    "GEMINI_API_KEY": ("generativelanguage.googleapis.com",),
    "GROQ_API_KEY": ("api.groq.com",),
    "HF_TOKEN": ("huggingface.co", "router.huggingface.co"),
    "MISTRAL_API_KEY": ("api.mistral.ai",),
    "OPENAI_API_KEY": ("api.openai.com",),
    "OPENROUTER_API_KEY": ("openrouter.ai",),
    "STRIPE_API_KEY": ("api.stripe.com",),
    "STRIPE_SECRET_KEY": ("api.stripe.com",),
    "XAI_API_KEY": ("api.x.ai",),
}
