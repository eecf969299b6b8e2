"""What only an unchanged script needs: starting inside it, hooking into torch, and finding its steps."""
