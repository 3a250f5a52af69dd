using System.Reflection;
#if !NET
using System.Runtime.Remoting.Messaging;
using System.Runtime.Remoting.Proxies;
#endif

namespace Waypost.ServiceModel;

/// <summary>Implements any interface by passing each call to one function.</summary>
#if NET
#pragma warning disable CA1852 // DispatchProxy derives a class from it.
internal class Proxy : DispatchProxy
#pragma warning restore CA1852
{
    private Func<MethodInfo, object?[], object?>? _call;

    public static T Create<T>(Func<MethodInfo, object?[], object?> call)
        where T : class
    {
        var proxy = Create<T, Proxy>();
        ((Proxy)(object)proxy)._call = call;
        return proxy;
    }

    protected override object? Invoke(MethodInfo? targetMethod, object?[]? args) => _call!(targetMethod!, args ?? []);
}
#else
internal sealed class Proxy(Type type, Func<MethodInfo, object?[], object?> call) : RealProxy(type)
{
    public static T Create<T>(Func<MethodInfo, object?[], object?> call)
        where T : class => (T)new Proxy(typeof(T), call).GetTransparentProxy();

    public override IMessage Invoke(IMessage msg)
    {
        var request = (IMethodCallMessage)msg;
        var method = (MethodInfo)request.MethodBase;
        try
        {
            var result = method.DeclaringType == typeof(object) ? method.Invoke(this, request.Args) : call(method, request.Args);
            return new ReturnMessage(result, null, 0, request.LogicalCallContext, request);
        }
        catch (Exception error)
        {
            return new ReturnMessage(error, request);
        }
    }
}
#endif
