namespace Waypost.Wcf.Dispatch;

/// <summary>Mono has a WCF of its own, whose dispatcher differs from that of .NET Framework.</summary>
internal static class WcfRuntime
{
    public static readonly bool IsMono = Type.GetType("Mono.Runtime") is not null;
}
